"""Vector stores: previews, embeddings, projected codes and FAISS indexes, in one database or across shards."""
