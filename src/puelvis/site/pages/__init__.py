"""Files that show picks: the gallery, the sheet of a rule, the diff and the export."""
