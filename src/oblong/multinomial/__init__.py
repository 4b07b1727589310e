"""The multinomial logit, for a response of several classes."""
