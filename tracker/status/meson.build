configure_file(input: 'page_html.hpp.in', output: 'page_html.hpp', configuration: {'PAGE': import('fs').read('page.html')})

library_sources += files('http_request.cpp', 'json.cpp', 'metrics.cpp', 'pages.cpp', 'stack_groups.cpp',
  'summary.cpp')
