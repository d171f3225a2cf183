project('rallypoint', 'cpp', 'c',
  version: '0.2.0',
  meson_version: '>=1.0.0',
  # Most of the compiler's time goes on library headers, which a unity build reads once for many files.
  default_options: ['cpp_std=c++20', 'c_std=c99', 'buildtype=release', 'warning_level=2', 'unity=on', 'unity_size=30'])

cpp = meson.get_compiler('cpp')
if cpp.get_id() == 'gcc' and cpp.version().version_compare('<13')
  # It takes empty optionals for uninitialised values, and sees an overflow in fmt 9's header where there is none.
  add_project_arguments('-Wno-maybe-uninitialized', '-Wno-stringop-overflow', language: 'cpp')
endif

# Debian's Asio has no pkg-config file, and a plain dependency() would go for the download.
asio = dependency('asio', required: false, allow_fallback: false)
if not asio.found()
  asio = cpp.has_header('asio.hpp') ? declare_dependency() : dependency('asio')
endif
# Distributions ship fmt only as a shared library, which a wheel or a jar cannot rely on.
fmt = declare_dependency(compile_args: '-DFMT_HEADER_ONLY',
  dependencies: dependency('fmt').partial_dependency(compile_args: true, includes: true))
json = dependency('nlohmann_json')
sodium = dependency('libsodium')
xxhash = dependency('libxxhash').partial_dependency(compile_args: true, includes: true)  # Used as a header.
threads = dependency('threads')
dl = cpp.find_library('dl', required: false)

public_includes = include_directories('common/include', 'tracker/include', 'worker/include')
private_includes = [include_directories('.'), public_includes]
library_dependencies = [asio, fmt, json, sodium, xxhash, threads, dl]
library_sources = []

subdir('common')
subdir('tracker')
subdir('worker')

# Not both_libraries, which in Meson 1.0 fails in a unity build whose size divides the number of sources.
archive = static_library('rallypoint', library_sources,
  include_directories: private_includes,
  dependencies: library_dependencies,
  cpp_args: '-DRALLYPOINT_VERSION="@0@"'.format(meson.project_version()),
  gnu_symbol_visibility: 'inlineshidden',
  pic: true,
  install: true)
exports = meson.current_source_dir() / 'tools/packaging/exports.map'
shared = shared_library('rallypoint',
  link_whole: archive,
  # Binding symbols in one go costs less than one by one, and keeps that work out of the first calls.
  link_args: ['-Wl,--version-script=' + exports, '-Wl,-z,now'],
  link_depends: exports,
  version: meson.project_version(),
  install: true)

rallypoint = declare_dependency(include_directories: public_includes, link_with: shared)
rallypoint_static = declare_dependency(include_directories: public_includes, link_with: archive)
rallypoint_internals = declare_dependency(
  include_directories: private_includes,
  link_with: archive,
  dependencies: library_dependencies)

if is_variable('federated_sources')
  federated_plugin = shared_module('rallypoint_federated-' + meson.project_version(), federated_sources,
    include_directories: private_includes,
    dependencies: federated_dependencies,
    gnu_symbol_visibility: 'inlineshidden',
    install: true)
endif

subdir('tools')
subdir('examples')
if get_option('tests')
  subdir('tests')
endif
