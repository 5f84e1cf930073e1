"""REST, gRPC and the web page, over one handler."""
