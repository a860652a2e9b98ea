"""The embedded model: fetched once, and served by llama.cpp when a job asks for it."""
