<?xml version="1.0" encoding="ISO-8859-1" ?>
<!-- Answers with the pod's name as its tag and the Service's address in its SDP, and plays the
     file "audio" once. It echoes nothing, since an echo would follow a wrong source back. -->
<scenario name="callee">
  <recv request="INVITE"/>
  <send retrans="500"><![CDATA[
    SIP/2.0 200 OK
    [last_Via:]
    [last_From:]
    [last_To:];tag=[pod]
    [last_Call-ID:]
    [last_CSeq:]
    Content-Type: application/sdp
    Content-Length: [len]

    v=0
    o=- 1 1 IN IP[media_ip_type] [address]
    s=-
    c=IN IP[media_ip_type] [address]
    t=0 0
    m=audio [rtpstream_audio_port] RTP/AVP 8
  ]]></send>
  <recv request="ACK"/>
  <nop><action><exec rtp_stream="audio,1,8"/></action></nop>
  <recv request="BYE"/>
  <send><![CDATA[
    SIP/2.0 200 OK
    [last_Via:]
    [last_From:]
    [last_To:]
    [last_Call-ID:]
    [last_CSeq:]
    Content-Length: 0
  ]]></send>
</scenario>
