bgp:
  peers:
    - name: router4
      myASN: 4200000001
      peerASN: 64512
      peerAddress: 192.0.2.200
      enableGracefulRestart: true
      bfdProfile: patient
    - name: router6
      myASN: 4200000001
      peerASN: 64512
      peerAddress: "2001:db8:1::200"
      enableGracefulRestart: true
      bfdProfile: patient
  bfdProfiles:
    # Three nodes share a small machine.
    - name: patient
      detectMultiplier: 10
  advertisement:
    ipAddressPools: [routed]
