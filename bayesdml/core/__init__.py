"""A data set joined to a family, and the settings under which it is fitted."""
