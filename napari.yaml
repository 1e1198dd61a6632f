name: napari-dlbr
# The same as the name. If they differed, napari would open each dock twice: once from its menu,
# and once when another dock asks for it.
display_name: napari-dlbr
visibility: public
categories: ["Registration", "Image Processing", "Measurement", "IO"]
contributions:
  commands:
    - id: napari-dlbr.register
      title: Register a brain to a template
      python_name: napari_dlbr.gui.register:RegisterDock
    - id: napari-dlbr.review
      title: Review and repair a batch
      python_name: napari_dlbr.gui.review:ReviewDock
    - id: napari-dlbr.compare
      title: Compare groups of brains
      python_name: napari_dlbr.gui.compare:CompareDock
    - id: napari-dlbr.train
      title: Train a registration network
      python_name: napari_dlbr.gui.study:TrainDock
    - id: napari-dlbr.benchmark
      title: Compare registration methods
      python_name: napari_dlbr.gui.study:BenchmarkDock
    - id: napari-dlbr.read
      title: Open a stack or a registration result
      python_name: napari_dlbr.gui.reader:get_reader
    - id: napari-dlbr.sample
      title: A synthetic specimen of the stand-in template
      python_name: napari_dlbr.gui.reader:sample_specimen
  widgets:
    - command: napari-dlbr.register
      display_name: Register
      tabify: true
    - command: napari-dlbr.review
      display_name: Review
      tabify: true
    - command: napari-dlbr.compare
      display_name: Compare
      tabify: true
    - command: napari-dlbr.train
      display_name: Train
      tabify: true
    - command: napari-dlbr.benchmark
      display_name: Benchmark
      tabify: true
  readers:
    - command: napari-dlbr.read
      accepts_directories: true
      filename_patterns:
        ["*.tif", "*.tiff", "*.btf", "*.lsm", "*.czi", "*.lif", "*.nd2", "*.zip", "*.nrrd",
         "*.nhdr", "*.mhd", "*.mha", "*.nii", "*.nii.gz", "*.zarr", "*.oib", "*.oif", "*.oir",
         "*.ims"]
  sample_data:
    - command: napari-dlbr.sample
      key: specimen
      display_name: Synthetic specimen (not anatomy)
  menus:
    napari/layers/register:
      - command: napari-dlbr.register
    napari/layers/measure:
      - command: napari-dlbr.review
      - command: napari-dlbr.compare
      - command: napari-dlbr.benchmark
