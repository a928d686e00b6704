"""Files in and out: tables, dates, images, tensors, and writing them whole or not at all."""
