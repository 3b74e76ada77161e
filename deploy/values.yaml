# The controller's image, with its tag or digest. It is required.
image: ""
replicas: 2
# The names of Secrets in the release's namespace.
imagePullSecrets: []
# Variables for the controller, such as HTTPS_PROXY: http://proxy.example.com:3128
env: {}
# More flags for `rollcall controller`.
extraArgs: []
# Merged over the requests and limits in controller/deployment.yaml.
resources: {}
