"""The underwater image formation model, Jerlov water types, parameter estimation and water files."""
