# How values are read, from any source. docs/data.md explains each key.
categorical: []       # columns to read as categories, by name or pattern
numeric: []           # columns to read as numbers, even if they look like a label
x_kind: auto          # auto, table, images or sequences
y_kind: auto
channels: auto        # auto, first or last: the channel axis of images and sequences
image_size: null      # longer side in pixels to which image files are scaled; null: their usual size, up to 64
missing: drop         # drop or refuse rows with gaps
missing_values: null  # a list replaces the usual spellings of "missing"
time: false           # true: rows are in time order. A column's name: sort by it first
time_gap: null        # rows between training and held-out blocks; null: measured from the data
independent: false    # true: look for no copies, time order or row counters
