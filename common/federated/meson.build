library_sources += files('loader.cpp', 'messages.cpp')

# The root builds the plug-in from these, so that it lies beside the library in the build directory too.
federated_option = get_option('federated')
protoc = find_program('protoc', required: federated_option)
has_federated = protoc.found()
federated_dependencies = [threads]
foreach name : ['grpc++', 'protobuf-lite', 'libcrypto']
  needed = dependency(name, required: federated_option, static: false, include_type: 'system')
  has_federated = has_federated and needed.found()
  federated_dependencies += needed
endforeach

if has_federated
  if dependency('grpc++', static: false).version().version_compare('>=1.65')
    # Without NDEBUG, Abseil's headers call functions that its release builds lack.
    federated_dependencies += declare_dependency(compile_args: ['-DRALLYPOINT_GRPC_LOGS_TO_ABSEIL', '-DNDEBUG'])
  endif
  federated_sources = [
    files('plugin/certificates.cpp', 'plugin/codec.cpp', 'plugin/grpc.cpp', 'plugin/grpc_log.cpp'),
    generator(protoc,
      output: ['@BASENAME@.pb.cc', '@BASENAME@.pb.h'],
      arguments: ['--proto_path', meson.current_source_dir() / 'plugin', '--cpp_out=@BUILD_DIR@', '@PLAINNAME@'],
    ).process('plugin/federated.proto', 'plugin/membership.proto'),
  ]
endif
