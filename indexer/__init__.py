"""Everything that changes a library. `pipeline` is the path from an asset to an indexed image."""
