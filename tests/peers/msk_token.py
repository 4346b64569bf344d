"""Prints the token that AWS's signer generates for MSK at a given time: msk_token.py REGION 20260729T100000Z.

Reads the credentials from the environment and makes no network requests.
"""

import sys
from datetime import datetime
from unittest.mock import patch

from aws_msk_iam_sasl_signer import MSKAuthTokenProvider

region, signing_time = sys.argv[1:]
with patch("botocore.auth.get_current_datetime", return_value=datetime.fromisoformat(signing_time)):
    print(MSKAuthTokenProvider.generate_auth_token(region)[0])
