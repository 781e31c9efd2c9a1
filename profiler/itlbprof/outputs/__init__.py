"""One file per format. Outputs present findings and never compute them."""
