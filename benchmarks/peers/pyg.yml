# PyG's compiled extensions, each tied to one release of PyTorch.
channels: [conda-forge]
dependencies:
  - python=3.11
  - pytorch=2.7.1=cpu_mkl*
  - pytorch_sparse=0.6.18
  - pytorch_scatter=2.1.2=cpu*
  - pyg-lib=0.4.0=cpu*
  - pip
  - pip: [torch-geometric==2.8.1]
