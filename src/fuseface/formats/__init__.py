"""Label and result formats, each with its reader beside its writer."""
