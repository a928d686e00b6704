from puelvis.io.formats import as_pandas as as_pandas
from puelvis.io.formats import is_frame as is_frame
