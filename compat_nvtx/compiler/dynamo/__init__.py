"""Turn ranges into tags, while Dynamo traces."""
