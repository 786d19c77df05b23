- id: nnefkit-check
  name: nnefkit check
  description: Report the errors in NNEF graphs, libraries, tensor files and archives.
  entry: nnefkit check --ignore-unknown
  language: python
  files: '\.nnef$|(^|/)graph\.quant$|\.dat$|\.nnef\.(tar|tgz|tar\.gz)$'
  require_serial: true

- id: nnefkit-fmt
  name: nnefkit fmt
  description: Lay out NNEF graphs and their quantization files.
  entry: nnefkit fmt
  language: python
  files: '\.nnef$|(^|/)graph\.quant$'
  types: [text]
