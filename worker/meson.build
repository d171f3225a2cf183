lock_free_sources = []

subdir('settings')
subdir('backend')
subdir('group')
subdir('messages')
subdir('core')
subdir('control')
subdir('algorithms')
subdir('transport')
subdir('device')
subdir('api')
subdir('watcher')

# A wrong memory order shows only where the compiler may reorder, so the tests' builds optimise these. Builds for a
# debugger do not.
is_for_tests = get_option('optimization') == '0' and not get_option('debug')
library_dependencies += declare_dependency(link_with: static_library('lock_free', lock_free_sources,
  include_directories: private_includes,
  dependencies: fmt,
  gnu_symbol_visibility: 'inlineshidden',
  override_options: is_for_tests ? ['optimization=2'] : [],
  pic: true))
