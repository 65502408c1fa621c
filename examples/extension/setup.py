"""Builds two extensions that compute on oarlock's pool: `python setup.py build_ext --inplace`."""

from Cython.Build import cythonize
from setuptools import Extension, setup

from oarlock.threadpool import get_include

in_c = Extension("quicksort", ["quicksort.c"], include_dirs=[get_include()])
in_cython = Extension("counting", ["counting.pyx"], include_dirs=[get_include()])

setup(name="oarlock-example", ext_modules=[in_c, *cythonize([in_cython], include_path=[get_include()])])
