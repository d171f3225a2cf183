# SparkMean.java needs Spark's jars, so it is left to its user.
if is_variable('java_classes')
  custom_target('examples',
    input: ['Launcher.java', 'Pi.java'],
    output: 'examples.jar',
    command: [pack, 'classes', '@OUTPUT@', '-cp', java_classes[1], '@INPUT@'],
    build_by_default: true)
endif
