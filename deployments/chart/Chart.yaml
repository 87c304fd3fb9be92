apiVersion: v2
name: clickrank
description: The ranking service, its nightly training and its hourly monitor.
version: 0.1.0
appVersion: "0.1.0"
kubeVersion: ">=1.27.0-0"
