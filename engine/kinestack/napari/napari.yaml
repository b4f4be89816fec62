name: kinestack
display_name: kinestack
contributions:
  commands:
    - id: kinestack.read
      title: Open a recording or a result
      python_name: kinestack.napari.reader:get_reader
    - id: kinestack.panel
      title: Analyse speckle
      python_name: kinestack.napari.panel:Panel
  readers:
    - command: kinestack.read
      accepts_directories: true
      filename_patterns: [
        "*.h5", "*.hdf5", "*.hdf", "*.he5", "*.nxs", "*.nx", "*.nx5", "*.nc", "*.nc4", "*.mat",
        "*.cih", "*.cihx", "*.mraw", "*.cine", "*.npy", "*.npz", "*.nii", "*.nii.gz", "*.ser",
        "*.tif", "*.tiff", "*.btf", "*.tf8", "*.avi", "*.mp4", "*.m4v", "*.mov", "*.3gp", "*.3g2",
        "*.mj2", "*.mkv", "*.webm", "*.gif", "*.apng", "*.mts", "*.m2ts", "*.ts", "*.m2t",
        "*.tod", "*.mpg", "*.mpeg", "*.vob", "*.wmv", "*.asf", "*.flv", "*.ogv", "*.mxf", "*.dv",
        "*.nut", "*.ivf", "*.y4m", "*.dav", "*.rm", "*.rmvb", "*.wtv", "*.h264", "*.264",
        "*.h265", "*.265", "*.hevc", "*.h266", "*.vvc", "*.mjpeg", "*.mjpg", "*.m1v", "*.m2v",
        "*.obu", "*.h263", "*.vc1", "*.drc", "*.dnxhd", "*.dcm", "*.dicom", "*.ima", "*.zarr",
        "*.raw", "*.bin", "*.dat"
      ]
  widgets:
    - command: kinestack.panel
      display_name: Speckle
