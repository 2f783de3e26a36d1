# What Kingfisher's own rules pass over, as it reports only keys that it could try at a provider.
rules:
  - name: An AWS access key's id, without its secret beside it
    id: kcode.aws-id
    pattern: '\b((?:AKIA|ASIA)[A-Z0-9]{16})\b'
    min_entropy: 3.0
    confidence: medium
  - name: A random string under a key's name
    id: kcode.quoted
    pattern: '(?i)(?:(?:api|access|secret|private|auth|signing)[_.-]?key|secret|token)["'']?\]?(?: ?: ?&?str(?:ing)?)?[ \t]{0,8}(?:=|:=?|=>)[ \t]{0,8}b?["'']([a-z0-9+/_=.-]{20,200})["'']'
    min_entropy: 3.5
    pattern_requirements: {min_digits: 2}
    confidence: medium
  - name: The same in a shell, without quotes
    id: kcode.bare
    pattern: '(?:(?:API|ACCESS|SECRET|PRIVATE|AUTH|SIGNING)_?KEY|SECRET|TOKEN|PASSWORD)=([A-Za-z0-9+/_=-]{20,200})(?:[\s;]|$)'
    min_entropy: 3.5
    pattern_requirements: {min_digits: 2}
    confidence: medium
  - name: A password
    id: kcode.password
    pattern: '(?i)passw(?:or)?d["'']?\]?(?: ?: ?&?str(?:ing)?)?[ \t]{0,8}(?:=|:=?|=>)[ \t]{0,8}b?["'']([a-z0-9+/_=.!@#%^&*?$-]{10,200})["'']'
    min_entropy: 3.0
    pattern_requirements: {min_digits: 1}
    confidence: medium
  - name: A bearer token
    id: kcode.bearer
    pattern: '\bBearer ([A-Za-z0-9+/_=.~-]{20,})(?:["''\s\\]|$)'
    min_entropy: 3.5
    pattern_requirements: {min_digits: 2}
    confidence: medium
