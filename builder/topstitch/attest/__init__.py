"""What is said about a published image: provenance, tests, pedigree and signatures."""
