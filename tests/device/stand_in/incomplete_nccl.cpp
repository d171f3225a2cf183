// An NCCL that lacks every symbol but its version.
extern "C" int ncclGetVersion(int* version) {  // NOLINT(readability-identifier-naming)
  *version = 22809;
  return 0;
}
