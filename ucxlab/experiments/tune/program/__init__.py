"""Tuning a whole program: `running` starts it, `candidates` reads its trace, `trials` compares, `session` leads."""
