library_sources += files('loader.cpp', 'notes.cpp')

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
  federated_sources = [
    files('plugin/certificates.cpp', 'plugin/codec.cpp', 'plugin/grpc.cpp'),
    generator(protoc,
      output: ['@BASENAME@.pb.cc', '@BASENAME@.pb.h'],
      arguments: ['--proto_path', meson.current_source_dir() / 'plugin', '--cpp_out=@BUILD_DIR@', '@PLAINNAME@'],
    ).process('plugin/federated.proto', 'plugin/membership.proto'),
  ]
endif
