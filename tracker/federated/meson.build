library_sources += files('coordinator.cpp', 'coordinator_status.cpp', 'round.cpp', 'service.cpp')

# Apart, because it needs <linux/tcp.h>, which cannot meet <netinet/tcp.h> in a unity build.
library_dependencies += declare_dependency(link_with: static_library('grpc_acceptor', 'grpc_acceptor.cpp',
  include_directories: private_includes,
  dependencies: fmt,
  gnu_symbol_visibility: 'inlineshidden',
  pic: true))
