# One of many copies of a game server that all listen on 8303. Copies with the same sharing key
# share an address, and each is given a free port there. To see which:
#
#   kubectl get service game -o jsonpath='{.metadata.annotations.lb-controller\.dev/assigned-ports}'
apiVersion: v1
kind: Service
metadata:
  name: game
  annotations:
    lb-controller.dev/ports: auto->8303/udp
    lb-controller.dev/sharing-key: games
spec:
  type: LoadBalancer
  selector: {app: game}
  ports:
    - {name: game, port: 8303, protocol: UDP}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: game
spec:
  replicas: 1
  selector:
    matchLabels: {app: game}
  template:
    metadata:
      labels: {app: game}
    spec:
      containers:
        - name: game
          image: debian:12-slim
          workingDir: /srv
          command: [sh, -ec]
          args:
            - |
              apt-get update && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends teeworlds-server
              exec /usr/games/teeworlds-server 'sv_port 8303' 'sv_register 0'
