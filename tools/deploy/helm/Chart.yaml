apiVersion: v2
name: tripgate
description: An AMQP 1.0 receiver with a circuit breaker, beside your service or by itself
version: 0.2.0
appVersion: 0.2.0
