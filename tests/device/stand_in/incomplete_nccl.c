/* An NCCL that lacks every symbol but its version. */
int ncclGetVersion(int* version) {
  *version = 22809;
  return 0;
}
