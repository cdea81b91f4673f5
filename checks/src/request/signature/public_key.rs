//! Public keys, and the algorithms that verify with them.

use aws_lc_rs::signature::{self as aws, Ed25519KeyPair, KeyPair, ParsedPublicKey, VerificationAlgorithm};

use super::crypto::Encoding;

pub const ED25519_BYTES: usize = 64;

pub struct Algorithm {
    /// As RFC 9421 registers it.
    pub name: &'static str,
    /// As a JWT names it.
    pub jwt_name: &'static str,
    pub verifier: &'static dyn VerificationAlgorithm,
    /// Verifies the DER form, which most libraries write by default and RFC 9421 does not allow.
    pub der_verifier: Option<&'static dyn VerificationAlgorithm>,
}

pub static ALGORITHMS: [Algorithm; 5] = [
    Algorithm { name: "ed25519", jwt_name: "EdDSA", verifier: &aws::ED25519, der_verifier: None },
    Algorithm {
        name: "ecdsa-p256-sha256",
        jwt_name: "ES256",
        verifier: &aws::ECDSA_P256_SHA256_FIXED,
        der_verifier: Some(&aws::ECDSA_P256_SHA256_ASN1),
    },
    Algorithm {
        name: "ecdsa-p384-sha384",
        jwt_name: "ES384",
        verifier: &aws::ECDSA_P384_SHA384_FIXED,
        der_verifier: Some(&aws::ECDSA_P384_SHA384_ASN1),
    },
    Algorithm {
        name: "rsa-pss-sha512",
        jwt_name: "PS512",
        verifier: &aws::RSA_PSS_2048_8192_SHA512,
        der_verifier: None,
    },
    Algorithm {
        name: "rsa-v1_5-sha256",
        jwt_name: "RS256",
        verifier: &aws::RSA_PKCS1_2048_8192_SHA256,
        der_verifier: None,
    },
];

/// A raw or DER-encoded public key.
pub struct PublicKey(Vec<u8>);

impl PublicKey {
    /// Reads PEM, `whpk_` and an Ed25519 key, or `whsk_` and the seed of one.
    pub fn parse(text: &str) -> Option<Self> {
        let decode_prefixed = |prefix| {
            let key = text.trim().strip_prefix(prefix)?;
            Encoding::Hex.decode(key).or_else(|| Encoding::Base64.decode(key))
        };
        if let Some(seed) = decode_prefixed("whsk_") {
            let (seed, rest) = seed.split_at_checked(32)?;
            let public = Ed25519KeyPair::from_seed_unchecked(seed).ok()?.public_key().as_ref().to_vec();
            // A private key in any other format would yield a wrong public key, and so a false mismatch.
            return (rest.is_empty() || rest == public).then_some(Self(public));
        }
        decode_prefixed("whpk_").or_else(|| Some(pem::parse(text).ok()?.into_contents())).map(Self)
    }

    /// Returns `None` if the key's type does not match `algorithm`.
    pub fn parse_for(&self, algorithm: &'static dyn VerificationAlgorithm) -> Option<ParsedPublicKey> {
        ParsedPublicKey::new(algorithm, &self.0).ok()
    }

    pub fn to_ed25519(&self) -> Option<ParsedPublicKey> {
        self.parse_for(&aws::ED25519)
    }

    /// Returns the 32 bytes of an Ed25519 key, which also end its DER encoding.
    pub fn get_ed25519_bytes(&self) -> Option<&[u8]> {
        self.to_ed25519().and(self.0.last_chunk::<32>()).map(|bytes| bytes.as_slice())
    }
}
