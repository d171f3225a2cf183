if not add_languages('java', required: get_option('java'), native: false)
  subdir_done()
endif

java_sources = []
foreach name : ['CallOptions', 'Collectives', 'Communicator', 'DataType', 'ErrorCode', 'Group', 'Handle', 'Native', 'Op',
                'RallypointException', 'Received', 'Region', 'Settings', 'Stats', 'ThreadWatch', 'Tracker', 'package-info']
  java_sources += files('org/rallypoint' / name + '.java')
endforeach
pack = find_program('pack')
jar_name = 'rallypoint-' + meson.project_version()
jar_directory = get_option('datadir') / 'java'

java_classes = custom_target('classes',
  input: java_sources,
  output: ['org_rallypoint_Native.h', 'classes.jar'],
  command: [pack, 'classes', '@OUTPUT1@', '@INPUT@'])

# Only the JNI entry points are visible, so that the JVM may hold another copy of the library, or of libsodium.
jni_library = shared_module('rallypoint_jni', 'native/bridge.cpp', 'native/collectives.cpp',
  'native/communicator.cpp', 'native/messages.cpp', 'native/tracker.cpp', java_classes[0],
  dependencies: [rallypoint_static, dependency('libsodium', static: true), json,
                 dependency('jni', version: '>=11')],
  gnu_symbol_visibility: 'inlineshidden',
  link_args: '-Wl,--exclude-libs,ALL')

pom = configure_file(input: 'pom.xml.in', output: jar_name + '.pom', configuration: {'version': meson.project_version()},
  install_dir: jar_directory)
# As the JVM's os.name and os.arch have it.
jvm_platform = 'Linux-' + {'x86_64': 'amd64'}.get(host_machine.cpu_family(), host_machine.cpu_family())

jvm_jar = custom_target('jar',
  input: [java_classes[1], pom, jni_library, get_variable('federated_plugin', [])],
  output: jar_name + '.jar',
  command: [pack, 'library', '@OUTPUT@', jvm_platform, '@INPUT@'],
  install: true,
  install_dir: jar_directory)

custom_target('javadoc',
  input: java_sources,
  output: jar_name + '-javadoc.jar',
  command: [pack, 'javadoc', '@OUTPUT@', '@INPUT@'],
  install: true,
  install_dir: jar_directory)
