"""The public model functions. Formula in, result out."""
