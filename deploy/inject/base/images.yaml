# With this, an "images" entry also sets the image that is injected.
images:
  - kind: Deployment
    path: spec/template/spec/containers[]/env[]/value
