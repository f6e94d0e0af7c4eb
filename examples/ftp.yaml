# Passive FTP on two pods. A client's data connections reach the pod that has its control connection.
#
#   curl ftp://192.0.2.241/hello
apiVersion: v1
kind: Service
metadata:
  name: ftp
  annotations:
    lb-controller.dev/ports: 50000-50999/tcp
    lb-controller.dev/addresses: 192.0.2.241
spec:
  type: LoadBalancer
  selector: {app: ftp}
  ports:
    - {name: control, port: 21}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: ftp
spec:
  replicas: 2
  selector:
    matchLabels: {app: ftp}
  template:
    metadata:
      labels: {app: ftp}
    spec:
      containers:
        - name: ftp
          image: debian:12-slim
          workingDir: /srv
          env:
            - name: SERVICE_IP
              value: 192.0.2.241
          command: [sh, -ec]
          args:
            - |
              apt-get update && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends vsftpd
              mkdir -p files empty
              echo "Hello from $HOSTNAME" >files/hello
              cat >vsftpd.conf <<END
              listen=YES
              anonymous_enable=YES
              anon_root=$PWD/files
              secure_chroot_dir=$PWD/empty
              pasv_address=$SERVICE_IP
              pasv_min_port=50000
              pasv_max_port=50999
              isolate=NO
              isolate_network=NO
              END
              exec vsftpd vsftpd.conf
