"""The edge of the library, which reads the whole config and puts the parts together as a run."""
