# conda-forge builds DGL with LIBXSMM, which its fast sums need.
channels: [conda-forge]
dependencies:
  - python=3.11
  - pytorch=2.3.1=cpu_mkl*
  - dgl=2.3.0
  - torchdata<0.10
  - pandas
  - pydantic
  - pyyaml
