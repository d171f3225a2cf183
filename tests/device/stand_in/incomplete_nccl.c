/* An NCCL that lacks every symbol but its version. */
int ncclGetVersion(int* version) { /* NOLINT(readability-identifier-naming) */
  *version = 22809;
  return 0;
}
