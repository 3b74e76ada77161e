replicas: 1
image: nginxinc/nginx-unprivileged:1.27
