"""`http=True`: the requests that are not the SDK's, kept in a vcrpy cassette of their own."""
