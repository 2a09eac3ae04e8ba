"""Ordinary points for each of SciPy's special functions.

A line has names, and then arguments. An integer is a count, which is not differentiated. `j` marks
the argument that is also tried as a complex number.
"""

import numpy as np
import scipy.special as sp

POINTS = """
rgamma: 1.3j | rgamma: -2.0 | poch: 2.3 1.4 | poch: -2.3 4.1 | poch: -3.3 1.1 | _factorial: 2.2
binom: 5.3 2.1 | binom: 2.0 5.0 | binom: -1.4 2.2 | binom: 3.2 -1.0 | _zeta: 2.5 1.3
zetac _riemann_zeta: 2.5 | zetac _riemann_zeta: -1.3
erfi dawsn wofz fresnel: 0.7j | modfresnelp modfresnelm: 0.7 | ndtri_exp _log1mexp: -0.7
owens_t: 0.7 1.3 | nrdtrimn: 0.3 1.2 0.7 | nrdtrisd: 0.3 0.8 1.7 | voigt_profile: 0.7 1.2 0.4
boxcox boxcox1p inv_boxcox inv_boxcox1p powm1: 0.7 0.4 | tklmbda: 0.7 0.3
boxcox boxcox1p inv_boxcox inv_boxcox1p: 0.7 0.0 | huber pseudo_huber: 0.5 -1.2 | huber: 1.5 0.4
cbrt exp2 exp10 cosm1 sindg cosdg tandg cotdg: 0.7 | radian: 1.0 2.0 3.0
lambertw wrightomega: 0.7j | lambertw: 7.0
y0 y1 k0e k1e: 1.3 | yn kn: 2 1.3 | yn kn: -3 1.3
yv yve ive jve kve hankel1 hankel2 hankel1e hankel2e: 1.4 2.3j | yv kve hankel1: -1.4 2.3
ive jve: 2 -1.3 | ive: 3 -1.3
spherical_jn spherical_yn spherical_in spherical_kn: 2 1.3j | spherical_jn spherical_in: 0 0.4
airy airye: 0.7j | airy: -2.3 | ber bei berp beip ker kei kerp keip kelvin: 1.3
ber bei berp beip: -1.3 | struve modstruve: 1.4 2.3 | pbdv pbvv pbwa: 1.4 0.7
mathieu_a mathieu_b: 2 1.3 | mathieu_cem mathieu_sem: 2 1.3 25.0
mathieu_modcem1 mathieu_modcem2 mathieu_modsem1 mathieu_modsem2: 2 1.3 0.7
exp1 expi spence sici shichi: 0.7j | sici shichi spence _scaled_exp1: 2.3
expn: 2 0.7 | expn: 0 0.7
itairy itj0y0 iti0k0 it2j0y0 it2i0k0 itstruve0 it2struve0 itmodstruve0: 0.7
itairy it2j0y0 it2i0k0 it2struve0: 2.3 | besselpoly: 0.7 1.3 2.4
hyp0f1: 1.4 0.7j | hyp1f1: 1.4 2.3 0.7j | hyperu: 1.4 2.3 0.7 | hyp2f1: 1.4 0.6 2.3 0.4j
hyp2f1: 2.2 2.2 3.2 -3.0 | wright_bessel log_wright_bessel: 0.7 1.4 2.3
ellipk ellipe ellipkm1: 0.4 | agm: 0.7 2.3 | ellipkinc ellipeinc ellipj: 0.7 0.4
ellipkinc ellipeinc ellipj: -5.1 0.4 | elliprc: 0.7 2.3j | elliprc: 0.7 -2.3
elliprf elliprd elliprg: 0.7 1.4 2.3j | elliprd: 1.4 0.7 1.4 | elliprj: 0.7 1.4 2.3 0.4
eval_legendre eval_chebyt eval_chebyu eval_chebyc eval_chebys eval_laguerre: 4 0.7
eval_legendre eval_chebyt eval_chebyu eval_chebyc eval_chebys eval_laguerre: 2.4 0.7j
eval_legendre eval_chebyt eval_chebyu: -4 0.7 | eval_hermite eval_hermitenorm: 4 0.7
eval_sh_legendre eval_sh_chebyt eval_sh_chebyu: 4 0.7 | eval_legendre eval_hermite: 0 0.7
eval_gegenbauer eval_genlaguerre: 4 1.3 0.7 | eval_jacobi eval_sh_jacobi: 4 1.3 0.6 0.7
lpmv: 2 4.4 0.3 | lpmv: 0 4 0.3 | lpmv: 1 3 0.3 | lpmv: -2 4 0.3 | lpmv: 3 3 -0.6
sph_harm_y: 3 2 0.7 1.3 | sph_harm_y: 2 -2 0.7 1.3 | sph_harm: 2 3 0.7 1.3
legendre_p: 3 0.4 | sph_legendre_p assoc_legendre_p: 3 2 0.4
gammainc gammaincc chdtr chdtrc stdtr: 2.3 1.4 | stdtr: 2.3 -1.4
gammaincinv gammainccinv chdtri stdtrit: 2.3 0.3 | chdtriv: 0.3 1.4 | stdtridf: 0.8 1.1
betainc betaincc betaincinv betainccinv btdtr btdtri fdtr fdtrc fdtri gdtr gdtrc gdtrix: 2.3 1.4 0.3
btdtria gdtria: 0.3 1.4 0.4 | btdtrib gdtrib: 2.3 0.3 0.4 | _beta_pdf _beta_ppf: 0.3 2.3 1.4
fdtridfd: 3.0 0.8 2.3 | pdtr pdtrc pdtri: 2 0.7 | pdtrik: 0.6 2.3
bdtr bdtrc bdtri nbdtr nbdtrc nbdtri _binom_pmf _binom_cdf _binom_sf: 2 5 0.3
_nbinom_pmf _nbinom_cdf _nbinom_sf: 2 4.4 0.3
bdtrik nbdtrik: 0.6 7.4 0.3 | bdtrin nbdtrin: 2.2 0.6 0.3
chndtr chndtrix _ncx2_pdf _ncx2_sf _ncx2_isf: 0.7 2.3 1.4 | _ncx2_pdf chndtr: 41.0 2.3 38.0
chndtridf: 3.0 0.4 1.4 | chndtrinc: 3.0 2.3 0.4 | ncfdtr ncfdtri: 2.3 4.4 1.4 0.7
ncfdtridfn: 0.7 9.0 6.0 3.3 | ncfdtridfd: 3.0 0.6 0.25 1.7 | ncfdtrinc: 2.3 4.4 0.4 1.7
_ncf_pdf _ncf_sf _ncf_isf: 0.7 2.3 4.4 1.4 | nctdtr nctdtrit: 4.4 1.4 0.7
nctdtridf: 0.8 0.25 1.3 | nctdtrinc: 4.4 0.3 0.7 | _nct_pdf _nct_sf _nct_isf: 0.7 4.4 1.4
_nbinom_mean _nbinom_variance _nbinom_skewness _nbinom_kurtosis_excess: 4.4 0.3
_nct_mean _nct_variance _nct_skewness _nct_kurtosis_excess: 7.4 1.4
_ncf_mean _ncf_variance _ncf_skewness _ncf_kurtosis_excess: 2.3 11.4 1.4
kolmogorov kolmogi _kolmogp _kolmogc _kolmogci _cosine_cdf _cosine_invcdf: 0.7
smirnov smirnovi _smirnovp _smirnovc _smirnovci: 5 0.3
_cauchy_ppf _cauchy_isf _invgauss_ppf _invgauss_isf: 0.3 1.4 2.3
_landau_pdf _landau_cdf _landau_sf _landau_ppf _landau_isf: 0.3 1.4 2.3
_skewnorm_cdf _skewnorm_ppf _skewnorm_isf: 0.3 0.7 2.3 1.4
_gen_harmonic: 5 1.4 | _normalized_gen_harmonic: 1 3 5 1.4
"""

# Before this version, SciPy's values of these are wrong or rough.
SINCE = dict.fromkeys(["modfresnelp", "hyp1f1", "eval_laguerre", "ncfdtri", "nctdtr"], "scipy 1.16")


def special(name):
    """None if this version of SciPy lacks it."""
    return getattr(sp._ufuncs, name, None) or getattr(sp, name, None)


def number(word):
    return float(word.removesuffix("j")) if "." in word else int(word)


def points():
    """Each function with its arguments, and the position of the one that may be complex."""
    for entry in POINTS.strip().replace("\n", "|").split("|"):
        names, words = (part.split() for part in entry.split(":"))
        turned = next((k for k, word in enumerate(words) if word.endswith("j")), None)
        for name in filter(special, names):
            yield name, special(name), [number(word) for word in words], turned


def of_floats(function, args):
    """The function of a list of just the floats, with its results as one array."""
    places = [k for k, arg in enumerate(args) if not isinstance(arg, int)]

    def call(floats):
        given = list(args)
        for k, x in zip(places, floats, strict=True):
            given[k] = x
        return np.array(function(*given))

    return call, [args[k] for k in places]


def roughness(name):
    """The relative error of SciPy's own values, as far as differences of them show it."""
    if name in ("ncfdtridfn", "ncfdtridfd", "ncfdtrinc"):  # a search with a loose tolerance
        return 1e-3
    return 1e-6 if name == "itairy" or name.endswith(("idf", "idfd", "inc")) else 1e-7
