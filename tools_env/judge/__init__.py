"""The offline judge: a checker in each row, and the veto on facts that no tool supports."""
