"""All SQL and all FAISS: the catalog, filters and vector stores, and the sessions that open them."""
