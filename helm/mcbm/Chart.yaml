apiVersion: v2
name: mcbm
description: Trains and serves image classifiers that explain every prediction with a few named concepts.
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
