apiVersion: v2
name: web
description: A web server, as an ordinary Helm chart
version: 1.0.0
