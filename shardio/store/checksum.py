"""The one checksum of the format: XXH3, 64 bits, seed 0."""

import xxhash

checksum = xxhash.xxh3_64_intdigest
hex_checksum = xxhash.xxh3_64_hexdigest
running_checksum = xxhash.xxh3_64
