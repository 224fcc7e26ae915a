services:
  server:
    image: localhost/demo:latest # `topstitch pin` writes the tested digest here.
