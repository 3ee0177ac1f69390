Signature: 8a477f597d28d172789f06886806bc55
# A cache made by dataurl-cache.
