"""Python companions of the dtopt compiler: model generators and a reference."""
