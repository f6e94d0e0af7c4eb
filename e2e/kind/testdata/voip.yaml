apiVersion: apps/v1
kind: Deployment
metadata:
  name: voip
spec:
  replicas: 1
  selector:
    matchLabels: {app: voip}
  template:
    metadata:
      labels: {app: voip}
    spec:
      # A second pod goes to the other worker, and so outlives a killed node.
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: {app: voip}
      containers:
        - name: echo
          image: localhost/echo:VERSION
          args: [tcp/5060, udp/5060, tcp/8080, tcp/16384, udp/16383-16384, udp/30001, udp/32767-32768, tcp/9000, udp/9009]
---
apiVersion: v1
kind: Service
metadata:
  name: voip
  annotations:
    lb-controller.dev/ports: 16384-32767/udp
spec:
  type: LoadBalancer
  ipFamilyPolicy: RequireDualStack
  externalTrafficPolicy: Local
  selector: {app: voip}
  ports:
    - {name: sip-tcp, port: 5060, protocol: TCP}
    - {name: sip-udp, port: 5060, protocol: UDP}
